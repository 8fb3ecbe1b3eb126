/* The inside of a context: loaded plugins, their devices, and the choice among them. */
#ifndef TY_LOADER_CONTEXT_H
#define TY_LOADER_CONTEXT_H

#include <pthread.h>
#include <stdatomic.h>
#include <tensoryard/context.h>
#include <tensoryard/exchange.h>
#include <tensoryard/interop.h>
#include <tensoryard/kit.h>

/* A plugin that loaded and found devices. The tables are copies, widened to our own struct sizes
   and checked for the required functions. An extension that it lacks is all zeros. */
typedef struct ty_backend {
    const char *name;
    ty_plugin *plugin;
    ty_plugin_api api;
    ty_device_api device_api;
    ty_packing_extension packing;
    ty_peer_extension peer;
    ty_exchange_extension exchange;
    ty_interop_extension interop;
    ty_pinning_extension pinning;
    ty_timestamps_extension timestamps;
    ty_counters_extension counters;
} ty_backend;

/* A device as the core knows it. It lives as long as its context. */
typedef struct ty_core_device {
    const char *name; /* "cuda:0" */
    ty_context *context;
    ty_backend *backend;
    uint32_t index;  /* in its plugin */
    uint32_t number; /* in its context */
    /* With the configured limits applied, `available` clamped, and an alignment that is not 0. */
    ty_device_description description;
    uint32_t streams;   /* the pool size, held to what it can give */
    ty_dtype precision; /* its own setting; 0 follows the plan's */
    atomic_bool lost;
    /* What changes when it is used: see run/driver.h. */
    struct ty_driver *driver;
} ty_core_device;

typedef enum ty_strategy {
    TY_STRATEGY_AUTO,
    TY_STRATEGY_TENSOR,
    TY_STRATEGY_LAYER,
    TY_STRATEGY_SINGLE
} ty_strategy;
typedef enum ty_fallback { TY_FALLBACK_ALLOW, TY_FALLBACK_WARN, TY_FALLBACK_FORBID } ty_fallback;
typedef enum ty_residence { TY_WEIGHTS_AUTO, TY_WEIGHTS_RESIDENT, TY_WEIGHTS_STREAM } ty_residence;

/* What a session plans with: the context's settings under its own. */
typedef struct ty_selection {
    /* At least one, in order of preference. Under `auto`: the real accelerators, each once,
       discrete ones first, or the CPU if there is none. */
    ty_core_device **devices;
    uint32_t device_count;
    bool automatic; /* core.devices = auto */
    /* A CPU that is neither among `devices` nor excluded, whatever `fallback` says; or NULL. */
    ty_core_device *fallback_device;
    ty_fallback fallback;
    ty_strategy strategy;
    double *shares;     /* plan.split: one for each device, each above 0; or NULL */
    ty_dtype precision; /* TY_F32, TY_F16 or TY_BF16 */
    bool reduced_f32;   /* plan.tf32 */
    ty_residence weights;
    uint32_t cached_plans; /* plan.cache: how many a session keeps */
    double cancel_latency; /* seconds; 0 for no limit */
} ty_selection;

void ty_context_retain(ty_context *context);
/* Whether it was made before a fork, in the parent. Both take NULL, which is not. */
bool ty_context_is_inherited(const ty_context *context);
ty_status ty_context_check_process(const ty_context *context, ty_error *error);
ty_core_device *ty_context_device_at(const ty_context *context, uint32_t index);
/* By full name or "uuid:PREFIX". The message lists the devices that there are. */
ty_status ty_context_find_device(const ty_context *context, const char *name,
                                 ty_core_device **out_device, ty_error *error);
void ty_context_log(const ty_context *context, ty_log_level level, const char *format, ...)
    TY_PRINTF(3, 4);

/* `overrides` may be NULL. Lost devices are left out of `auto`. */
ty_status ty_context_select(const ty_context *context, const ty_config *overrides,
                            ty_selection *out_selection, ty_error *error);
void ty_selection_release(ty_selection *selection);

/* Asks the plugin what is free now; 0 if it cannot tell. Thread-safe. */
uint64_t ty_core_device_available(const ty_core_device *device);

#endif
