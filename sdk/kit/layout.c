/* The layouts of the plugin ABI in release 1.0, on targets with 64-bit pointers. */
#include <tensoryard/exchange.h>
#include <tensoryard/interop.h>
#include <tensoryard/ops.h>
#include <tensoryard/plugin.h>
#include <tensoryard/types.h>
#include <tensoryard/vendor_ops.h>

#if UINTPTR_MAX == UINT64_MAX
#define LAST_FIELD(type, field, offset)                                                            \
    _Static_assert(offsetof(type, field) == (offset), #type " may only grow at its end")
#define FROZEN(type, bytes) _Static_assert(sizeof(type) == (bytes), #type " may not change")

LAST_FIELD(ty_exchange, copies, 24);
LAST_FIELD(ty_exchange_extension, exchange, 16);
LAST_FIELD(ty_interop_extension, signal, 48);
LAST_FIELD(ty_operand, reserved, 180);
LAST_FIELD(ty_node, custom_rules, 264);
LAST_FIELD(ty_device_description, machine, 360);
LAST_FIELD(ty_support, private_bytes, 376);
LAST_FIELD(ty_partition_tensor, data, 32);
LAST_FIELD(ty_partition_node, node, 8);
LAST_FIELD(ty_partition, private_bytes, 80);
LAST_FIELD(ty_submission, scalars, 16);
LAST_FIELD(ty_copy, bytes, 32);
LAST_FIELD(ty_device_api, stream_sync, 88);
LAST_FIELD(ty_option, maximum, 56);
LAST_FIELD(ty_option_value, text, 24);
LAST_FIELD(ty_host, reserved, 52);
LAST_FIELD(ty_lent_device, description, 32);
LAST_FIELD(ty_command, devices, 24);
LAST_FIELD(ty_plugin_api, command, 96);
LAST_FIELD(ty_packing_extension, upload, 16);
LAST_FIELD(ty_peer_extension, latency, 24);
LAST_FIELD(ty_pinning_extension, unpin, 16);
LAST_FIELD(ty_timestamps_extension, read, 16);
LAST_FIELD(ty_counters_extension, read, 8);
LAST_FIELD(ty_vendor_op, decompose, 64);
LAST_FIELD(ty_vendor_ops_extension, ops, 16);

FROZEN(ty_exchange_copy, 48);
FROZEN(ty_window_attributes, 136);
FROZEN(ty_reduce_attributes, 8);
FROZEN(ty_along_attributes, 12);
FROZEN(ty_pad_attributes, 144);
FROZEN(ty_upsample_attributes, 64);
FROZEN(ty_fft_attributes, 16);
FROZEN(ty_update_attributes, 8);
FROZEN(ty_norm_attributes, 24);
FROZEN(ty_attention_attributes, 24);
FROZEN(ty_rotary_attributes, 4);
FROZEN(ty_attributes, 192);
FROZEN(ty_named_attribute, 24);
FROZEN(ty_instruction, 16);
FROZEN(ty_packing, 16);
FROZEN(ty_address, 16);
FROZEN(ty_error, 2048);
FROZEN(ty_counter, 64);
FROZEN(ty_emitter, 24);
FROZEN(ty_vendor_cut, 24);
#endif
