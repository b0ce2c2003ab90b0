/* Runs a compiled model for a harness that defines model_job.h, through the public headers alone.
 */
#include <stdio.h>
#include <stdlib.h>

#include "emll_model.h"
#include "model_job.h"

static emll_model *model;
static emll_tensor inputs[8], output;
static emll_run_desc call;

static int succeeded(emll_status status) {
  if (status != EMLL_OK) fprintf(stderr, "%s\n", emll_last_error());
  return status == EMLL_OK;
}

int prepare(const ModelJob *job) {
  for (int n = 0; n < job->input_count; n++) {
    const Input *given = &job->inputs[n];
    emll_type type = given->type == 7 ? EMLL_S64 : given->type == 6 ? EMLL_S32 : EMLL_F32;
    inputs[n] = (emll_tensor){given->name, given->data, given->bytes, type, given->rank};
    memcpy(inputs[n].shape, given->shape, sizeof given->shape);
  }
  output = (emll_tensor){.data = job->output, .bytes = job->output_bytes};
  emll_run_desc_init(&call);
  call.inputs = inputs, call.input_count = job->input_count;
  call.outputs = &output, call.output_count = 1;

  emll_options options;
  emll_options_init(&options);
  options.threads = 1;
  emll_model_desc desc;
  emll_model_desc_init(&desc);
  desc.path = job->path;
  emll_context *context;
  return succeeded(emll_create(&options, &context)) &&
         succeeded(emll_open_model(context, &desc, &model));
}

void run(const ModelJob *job) {
  (void)job;
  if (!succeeded(emll_run_model(model, &call))) exit(1);
}
