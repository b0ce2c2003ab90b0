/* What the parts of our view of Arm Compute Library share: its types and its output stages. */
#pragma once

#include "base/types.h"
#include "emll_acl.h"

const char *emll_acl_type_name(emll_acl_type type);

/* EMLL_DEFAULT_TYPE if `type` names none. */
emll_type emll_acl_storage(emll_acl_type type);

static inline bool is_asymmetric(emll_acl_type type) {
  return type == EMLL_ACL_QASYMM8 || type == EMLL_ACL_QASYMM8_SIGNED;
}

/* Checks a stage, and translates it into the terms of emll.h. It leaves out integer factors for
 * each column, since their shifts need memory: emll_acl_set_channels adds them. */
emll_status emll_acl_read_stage(const emll_acl_output_stage *stage, emll_acl_type c_type,
                                int64_t columns, emll_requantization *how, emll_layout *c_layout);

/* The memory that emll_acl_set_channels needs, at any alignment. Most stages need none. */
uint64_t emll_acl_channel_bytes(const emll_acl_output_stage *stage, int64_t columns);

/* Adds the factors for each column to `how`. ACL's shifts have the opposite sign, so they are
 * copied: to `lent`, or if that is NULL to `*allocated`, which the caller frees. */
emll_status emll_acl_set_channels(const emll_acl_output_stage *stage, int64_t columns, void *lent,
                                  void **allocated, emll_requantization *how);
