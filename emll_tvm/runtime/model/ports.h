/* Checks a run's tensors against the program. */
#pragma once

#include "model.h"

/* Finds the run's symbols. With `ports`, it checks the tensors' data too, and notes it there. */
emll_status emll_match_tensors(const emll_run_desc *desc, emll_model_run *run);

/* Writes the type and the shape of each output, and also its bytes if `with_bytes`. */
void emll_describe_outputs(const emll_run_desc *desc, const emll_model_run *run, bool with_bytes);
