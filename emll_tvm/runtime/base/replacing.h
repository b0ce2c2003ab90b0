/* Replaces a user's file in one step, so that whoever has the old one mapped keeps its contents. */
#pragma once

#include <stdio.h>

#include "emll.h"

/* Follows a symbolic link, and keeps the file's mode. `write` may be called twice. */
emll_status emll_replace_file(const char *path, void write(FILE *, const void *), const void *what);
