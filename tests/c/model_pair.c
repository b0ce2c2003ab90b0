/* Two models in one program, which is linked with the runtime of "tokens". The arguments are the
 * path of "pixels" and, if it needs one, that of its kernels. It prints why it cannot open that. */
#include "model.h"

static bool runs_pixels(emll_model *model) {
  float x[3 * 8 * 8], y[5 * 6 * 6], wanted[5 * 6 * 6];
  read_file("x", x, sizeof x), read_file("y", wanted, sizeof wanted);
  emll_tensor input = {"x", x, sizeof x, EMLL_F32, 4, {1, 3, 8, 8}, {0}};
  emll_tensor output = {.data = y, .bytes = sizeof y};
  emll_run_desc run = {sizeof run, 0, 1, 1, &input, &output};
  return emll_run_model(model, &run) == EMLL_OK && are_close(y, wanted, 5 * 6 * 6, 1e-5f);
}

int main(int count, char **arguments) {
  read_reference();
  emll_context *context = context_of(2);
  emll_model_desc desc = at(arguments[1]);
  desc.kernels = count > 2 ? arguments[2] : NULL;
  emll_model *tokens = opened(context, at("tokens")), *pixels = opened(context, desc);
  EXPECT(runs_tokens(tokens, LONGEST) && runs_pixels(pixels));
  emll_model *again = opened(context, desc);
  emll_close_model(pixels);
  EXPECT(runs_pixels(again) && runs_tokens(tokens, 3));
  emll_close_model(tokens);
  EXPECT(runs_pixels(again));
  emll_close_model(again), emll_destroy(context);
  return failures;
}
