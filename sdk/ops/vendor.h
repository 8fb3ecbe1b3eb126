/* The rules of a node that has `custom_rules`. */
#ifndef TY_OPS_VENDOR_H
#define TY_OPS_VENDOR_H

#include "definition.h"

ty_status ty_vendor_check(ty_draft *draft, bool may_add_outputs, ty_error *error);
void ty_vendor_split(ty_split_list *list);
ty_status ty_vendor_decompose(const ty_node *node, const ty_emitter *emitter, ty_error *error);

#endif
