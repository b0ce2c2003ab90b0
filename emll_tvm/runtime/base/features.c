#include <stdio.h>
#include <strings.h>

#include "cpu.h"
#include "status.h"

static const char *const feature_names[] = {EMLL_FEATURE_NAMES};
enum { FEATURES = sizeof feature_names / sizeof *feature_names };

emll_status emll_parse_features(const char *source, const char *names, uint32_t *features) {
  while (names && *(names += strspn(names, ", "))) {
    size_t length = strcspn(names, ", ");
    int bit = 0;
    while (bit < FEATURES &&
           (strlen(feature_names[bit]) != length || strncasecmp(feature_names[bit], names, length)))
      bit++;
    if (bit == FEATURES) {
      char known[128];
      emll_name_features(UINT32_MAX, known, sizeof known);
      return emll_fail(EMLL_INVALID_ARGUMENT, "%s names the unknown feature '%.*s'; there are %s",
                       source, (int)length, names, known);
    }
    *features |= 1u << bit;
    names += length;
  }
  return EMLL_OK;
}

void emll_name_features(uint32_t features, char *names, size_t size) {
  names[0] = '\0';
  for (int bit = 0; bit < FEATURES; bit++)
    if (features >> bit & 1) emll_append_name(names, size, feature_names[bit]);
}

void emll_append_name(char *names, size_t size, const char *name) {
  size_t used = strlen(names);
  snprintf(names + used, size - used, "%s%s", used ? "," : "", name);
}
