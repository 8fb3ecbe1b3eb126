/* Exports a variable for each table of the plugin ABI, so that abidiff sees all that they reach. */
#include <tensoryard/exchange.h>
#include <tensoryard/interop.h>
#include <tensoryard/ops.h>
#include <tensoryard/plugin.h>
#include <tensoryard/types.h>
#include <tensoryard/vendor_ops.h>

TY_EXPORT const ty_exchange_extension *exchange_extension;
TY_EXPORT const ty_interop_extension *interop_extension;
TY_EXPORT const ty_plugin_api *plugin_api;
TY_EXPORT const ty_packing_extension *packing_extension;
TY_EXPORT const ty_peer_extension *peer_extension;
TY_EXPORT const ty_pinning_extension *pinning_extension;
TY_EXPORT const ty_timestamps_extension *timestamps_extension;
TY_EXPORT const ty_counters_extension *counters_extension;
TY_EXPORT const ty_vendor_ops_extension *vendor_ops_extension;
