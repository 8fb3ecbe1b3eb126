/* The layouts of the application API in release 1.0, on targets with 64-bit pointers. */
#include <tensoryard/context.h>
#include <tensoryard/model.h>
#include <tensoryard/plan.h>
#include <tensoryard/session.h>
#include <tensoryard/tensor.h>
#include <tensoryard/vendor.h>

#if UINTPTR_MAX == UINT64_MAX
#define LAST_FIELD(type, field, offset)                                                            \
    _Static_assert(offsetof(type, field) == (offset), #type " may only grow at its end")

LAST_FIELD(ty_device_info, reserved, 124);
LAST_FIELD(ty_plugin_info, reserved, 60);
LAST_FIELD(ty_setting_info, reserved, 60);
LAST_FIELD(ty_weight_source, user, 40);
LAST_FIELD(ty_port, extent_names, 88);
LAST_FIELD(ty_function_definition, user, 48);
LAST_FIELD(ty_plan_summary, planning_ms, 40);
LAST_FIELD(ty_plan_attempt, reason, 16);
LAST_FIELD(ty_plan_device, private_bytes, 104);
LAST_FIELD(ty_plan_node, fallback, 44);
LAST_FIELD(ty_plan_transfer, tensor_bytes, 40);
LAST_FIELD(ty_plan_output, shape, 32);
LAST_FIELD(ty_call, reserved, 44);
LAST_FIELD(ty_loan, user, 40);
LAST_FIELD(ty_sharding, reserved, 28);
LAST_FIELD(ty_native_memory, strides, 32);
LAST_FIELD(ty_op_info, attributes, 48);
#endif
