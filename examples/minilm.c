/* Compares two sentences with all-MiniLM-L6-v2, compiled for input_ids=1x1..128: minilm PACK */
#include <emll_model.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_TOKENS = 128, WIDTH = 384 };

static void check(emll_status status) {
  if (status != EMLL_OK) fprintf(stderr, "%s\n", emll_last_error()), exit(1);
}

/* Adds up the vectors that the model gives for the tokens. */
static void embed(emll_model *model, int64_t *ids, int count, float *sum) {
  static float hidden[MAX_TOKENS][WIDTH];
  int64_t mask[MAX_TOKENS], types[MAX_TOKENS] = {0};
  for (int n = 0; n < MAX_TOKENS; n++) mask[n] = 1;
  emll_tensor inputs[] = {{"input_ids", ids, count * sizeof *ids, EMLL_S64, 2, {1, count}, {0}},
                          {"attention_mask", mask, sizeof mask, EMLL_S64, 2, {1, count}, {0}},
                          {"token_type_ids", types, sizeof types, EMLL_S64, 2, {1, count}, {0}}};
  emll_tensor output = {.name = "last_hidden_state", .data = hidden, .bytes = sizeof hidden};
  emll_run_desc run;
  emll_run_desc_init(&run);
  run.inputs = inputs, run.input_count = 3, run.outputs = &output, run.output_count = 1;
  check(emll_run_model(model, &run));
  for (int n = 0; n < count * WIDTH; n++) sum[n % WIDTH] += hidden[n / WIDTH][n % WIDTH];
}

int main(int count, char **arguments) {
  /* The tokens of "A cat sleeps on the sofa." and "The kitten is napping on the couch." */
  int64_t cat[9] = {101, 1037, 4937, 25126, 2006, 1996, 10682, 1012, 102};
  int64_t kitten[11] = {101, 1996, 18401, 2003, 18996, 4691, 2006, 1996, 6411, 1012, 102};
  emll_context *context;
  emll_model *model;
  emll_model_desc desc;
  emll_model_desc_init(&desc);
  desc.path = count > 1 ? arguments[1] : "pack";
  check(emll_create(NULL, &context));
  check(emll_open_model(context, &desc, &model));

  float a[WIDTH] = {0}, b[WIDTH] = {0}, ab = 0, aa = 0, bb = 0;
  embed(model, cat, 9, a), embed(model, kitten, 11, b);
  for (int n = 0; n < WIDTH; n++) ab += a[n] * b[n], aa += a[n] * a[n], bb += b[n] * b[n];
  printf("similarity %.3f\n", ab / sqrtf(aa * bb));
  emll_close_model(model), emll_destroy(context);
  return 0;
}
