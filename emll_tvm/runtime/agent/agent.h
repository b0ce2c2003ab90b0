/* Calls the C interface on behalf of another computer. devices/protocol.py defines the messages. */
#ifndef EMLL_AGENT_H
#define EMLL_AGENT_H

#include <stddef.h>

/* Returns the reply to a request, from malloc, or NULL if memory ran out. */
void *emll_serve(const void *request, size_t request_size, size_t *reply_size);

#endif
