/* Calls the C interface on behalf of another computer. places/protocol.py defines the messages. */
#pragma once

#include <stddef.h>

#include "emll.h"

#define EMLL_GREETING "emll-agent 1\n"

/* Returns the reply to a request, from malloc, or NULL if memory ran out. */
void *emll_serve(const void *request, size_t request_size, size_t *reply_size);

/* The compiler generates this from the public headers. It ends with emll_not_offered. */
emll_status emll_dispatch(const char *name, void **arguments);
emll_status emll_not_offered(const char *name);
