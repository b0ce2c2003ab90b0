#pragma once

#include "steps.h"

/* emll_run_model, with a watcher or NULL. */
emll_status emll_run_watched(emll_model *model, const emll_run_desc *desc,
                             const emll_watcher *watcher);
