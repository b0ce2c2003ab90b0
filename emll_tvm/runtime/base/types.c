#include "types.h"

const emll_type_facts emll_types[EMLL_TYPES] = {[EMLL_DEFAULT_TYPE] = {"unset"}, EMLL_TYPE_FACTS};
const emll_product_facts emll_products[EMLL_PRODUCTS] = {EMLL_PRODUCT_FACTS};
