#include "definition.h"

#include <string.h>

static const ty_op_definition *const definitions[] = {
#define ENTRY(op, name) [op] = &ty_##name##_definition,
    TY_OP_DEFINITIONS(ENTRY)
#undef ENTRY
};

const ty_op_definition *ty_op_lookup(ty_op op) {
    return op < TY_COUNT(definitions) ? definitions[op] : NULL;
}

const char *ty_op_name(ty_op op) {
    const ty_op_definition *definition = ty_op_lookup(op);
    if (definition != NULL) {
        return definition->name;
    }
    return op == TY_OP_CUSTOM ? "custom" : NULL;
}

const char *ty_node_op_name(const ty_node *node) {
    bool named = node->op == TY_OP_CUSTOM && node->custom_name != NULL;
    return named ? node->custom_name : ty_op_name(node->op);
}

ty_op ty_op_from_name(const char *name) {
    for (ty_op op = 0; op < TY_COUNT(definitions); op++) {
        if (definitions[op] != NULL && strcmp(definitions[op]->name, name) == 0) {
            return op;
        }
    }
    return strcmp(name, "custom") == 0 ? TY_OP_CUSTOM : 0;
}

uint32_t ty_op_epilogue_start(ty_op op) {
    const ty_op_definition *definition = ty_op_lookup(op);
    return definition != NULL && definition->takes_epilogue ? definition->most_inputs : 0;
}
