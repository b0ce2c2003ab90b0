#include "acl.h"

static const struct {
  const char *name;
  emll_type storage;
} types[] = {
    {"no type", EMLL_DEFAULT_TYPE},
    [EMLL_ACL_F32] = {"F32", EMLL_F32},
    [EMLL_ACL_F16] = {"F16", EMLL_F16},
    [EMLL_ACL_S32] = {"S32", EMLL_S32},
    [EMLL_ACL_QASYMM8] = {"QASYMM8", EMLL_U8},
    [EMLL_ACL_QASYMM8_SIGNED] = {"QASYMM8_SIGNED", EMLL_S8},
    [EMLL_ACL_QSYMM8] = {"QSYMM8", EMLL_S8},
    [EMLL_ACL_QSYMM8_PER_CHANNEL] = {"QSYMM8_PER_CHANNEL", EMLL_S8},
    [EMLL_ACL_QSYMM16] = {"QSYMM16", EMLL_S16},
};

static size_t index_of(emll_acl_type type) {
  return (size_t)type < sizeof types / sizeof *types ? (size_t)type : 0;
}

const char *emll_acl_type_name(emll_acl_type type) { return types[index_of(type)].name; }

emll_type emll_acl_storage(emll_acl_type type) { return types[index_of(type)].storage; }
