/* Loading one plugin's library, and taking its tables. */
#include "loader/loader.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <tensoryard/host_kit.h>
#include <unistd.h>

enum { LOWEST_ABI_VERSION = 1, MOST_DEVICES = 4096 };

/* The size that an ELF file of our own class says it has; 0 for any other file. */
static uint64_t declared_size(int file) {
    ElfW(Ehdr) header;
    if (pread(file, &header, sizeof header, 0) != (ssize_t)sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof(ElfW(Phdr))) {
        return 0;
    }
    uint64_t size = header.e_phoff + (uint64_t)header.e_phnum * header.e_phentsize;
    for (size_t i = 0; i < header.e_phnum; i++) {
        ElfW(Phdr) segment;
        off_t offset = (off_t)(header.e_phoff + i * sizeof segment);
        if (pread(file, &segment, sizeof segment, offset) == (ssize_t)sizeof segment &&
            segment.p_offset + segment.p_filesz > size) {
            size = segment.p_offset + segment.p_filesz;
        }
    }
    return size;
}

/* The dynamic linker maps a cut file without complaint, and then dies of SIGBUS. */
static ty_status check_whole(const char *path, ty_error *error) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return ty_fail(error, TY_NOT_FOUND, "cannot open %s: %s", path, strerror(errno));
    }
    struct stat facts;
    ty_status status = TY_OK;
    uint64_t size = declared_size(file);
    if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        status = ty_fail(error, TY_INVALID_FILE, "%s is not a regular file", path);
    } else if ((uint64_t)facts.st_size < size || (size_t)facts.st_size < sizeof(ElfW(Ehdr))) {
        status = ty_fail(error, TY_INVALID_FILE,
                         "%s is truncated: it ends after %lld bytes. Install the plugin again",
                         path, (long long)facts.st_size);
    }
    (void)close(file);
    return status;
}

static ty_status take_options(ty_module *module, ty_error *error) {
    const ty_plugin_api *api = &module->backend.api;
    ty_option *options =
        ty_arena_allocate(&module->context->config.arena, api->option_count, sizeof *options);
    if (options == NULL) {
        return ty_loader_out_of_memory(error);
    }
    for (uint32_t i = 0; i < api->option_count; i++) {
        ty_struct_copy(&options[i], sizeof *options,
                       (const char *)api->options + (size_t)i * api->option_stride);
        if (options[i].default_value == NULL) {
            options[i].default_value = "";
        }
    }
    module->options = options;
    return TY_OK;
}

static ty_status open_library(ty_module *module, ty_error *error) {
    TY_TRY(check_whole(module->library, error));
    /* A driver may leave threads or exit handlers behind, so the code is never unmapped. */
    module->handle = dlopen(module->library, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (module->handle == NULL) {
        const char *reason = dlerror();
        return ty_fail(error, TY_INVALID_FILE, "%s", reason == NULL ? "dlopen failed" : reason);
    }
    ty_plugin_entry_function entry =
        (ty_plugin_entry_function)dlsym(module->handle, "ty_plugin_entry");
    if (entry == NULL) {
        return ty_fail(error, TY_INVALID_FILE, "%s exports no ty_plugin_entry", module->library);
    }
    const ty_plugin_api *api = entry(LOWEST_ABI_VERSION, TY_ABI_VERSION);
    if (api == NULL) {
        return ty_fail(error, TY_INVALID_FILE, "its ty_plugin_entry returned no table");
    }
    if (api->abi_version < LOWEST_ABI_VERSION || api->abi_version > TY_ABI_VERSION) {
        return ty_fail(error, TY_UNSUPPORTED,
                       "it wants plugin ABI version %u, and Tensoryard %s offers %d to %d. "
                       "Install a newer %s",
                       api->abi_version, TY_VERSION, LOWEST_ABI_VERSION, TY_ABI_VERSION,
                       api->abi_version > TY_ABI_VERSION ? "Tensoryard" : "plugin");
    }
    ty_backend *backend = &module->backend;
    backend->name = module->name;
    TY_TRY(ty_plugin_tables_take(api, &backend->api, &backend->device_api, error));
    return take_options(module, error);
}

void ty_module_extension(const ty_module *module, const char *name, void *out_table, size_t size) {
    const ty_backend *backend = &module->backend;
    ty_error problem;
    if (ty_extension_take(&backend->api, backend->plugin, name, out_table, size, &problem) ==
        TY_INVALID_FILE) {
        ty_context_log(module->context, TY_LOG_WARNING, "plugin %s: an extension is skipped: %s",
                       module->name, problem.message);
    }
}

/* An extension that lacks one of its functions counts as absent. */
static void take_extensions(ty_module *module) {
    ty_backend *backend = &module->backend;
    ty_module_extension(module, TY_EXTENSION_PACKING, &backend->packing, sizeof backend->packing);
    ty_module_extension(module, TY_EXTENSION_PEER, &backend->peer, sizeof backend->peer);
    ty_module_extension(module, TY_EXTENSION_EXCHANGE, &backend->exchange,
                        sizeof backend->exchange);
    ty_module_extension(module, TY_EXTENSION_INTEROP, &backend->interop, sizeof backend->interop);
    ty_module_extension(module, TY_EXTENSION_PINNING, &backend->pinning, sizeof backend->pinning);
    ty_module_extension(module, TY_EXTENSION_TIMESTAMPS, &backend->timestamps,
                        sizeof backend->timestamps);
    ty_module_extension(module, TY_EXTENSION_COUNTERS, &backend->counters,
                        sizeof backend->counters);
    if (backend->packing.pack == NULL) {
        backend->packing = (ty_packing_extension){0};
    }
    if (backend->peer.bandwidth == NULL || backend->peer.copy == NULL) {
        backend->peer = (ty_peer_extension){0};
    }
    if (backend->exchange.supports == NULL || backend->exchange.exchange == NULL) {
        backend->exchange = (ty_exchange_extension){0};
    }
    const ty_interop_extension *interop = &backend->interop;
    if (interop->identify == NULL || interop->borrow == NULL || interop->let_go == NULL ||
        interop->address == NULL || interop->wait == NULL || interop->signal == NULL) {
        backend->interop = (ty_interop_extension){0};
    }
    if (backend->pinning.pin == NULL || backend->pinning.unpin == NULL) {
        backend->pinning = (ty_pinning_extension){0};
    }
    if (backend->timestamps.enable == NULL || backend->timestamps.read == NULL) {
        backend->timestamps = (ty_timestamps_extension){0};
    }
    if (backend->counters.read == NULL) {
        backend->counters = (ty_counters_extension){0};
    }
}

static ty_status create_plugin(ty_module *module, bool survey, ty_error *error) {
    ty_backend *backend = &module->backend;
    ty_error problem = {.message = "it failed, and gave no reason"};
    uint32_t count = 0;
    ty_status status = backend->api.create(&module->host, &backend->plugin, &count, &problem);
    problem.message[sizeof problem.message - 1] = '\0';
    if (status == TY_INVALID_ARGUMENT || (status == TY_OUT_OF_MEMORY && !survey)) {
        return ty_fail(error, status, "plugin %s: %s", module->name, problem.message);
    }
    if (status != TY_OK) {
        ty_plugin_state state = status == TY_NOT_FOUND ? TY_PLUGIN_NO_DEVICE : TY_PLUGIN_BROKEN;
        return ty_module_settle(module, state, problem.message, error);
    }
    if (count == 0 || count > MOST_DEVICES) {
        backend->api.destroy(backend->plugin);
        ty_error_format(&problem, TY_NOT_FOUND, "it reports %u devices", count);
        return ty_module_settle(module, count == 0 ? TY_PLUGIN_NO_DEVICE : TY_PLUGIN_BROKEN,
                                problem.message, error);
    }
    module->state = TY_PLUGIN_LOADED;
    module->device_count = count;
    take_extensions(module);
    return TY_OK;
}

ty_status ty_module_load(ty_module *module, bool survey, ty_error *error) {
    ty_error problem;
    ty_status status = open_library(module, &problem);
    if (status == TY_OUT_OF_MEMORY) {
        return ty_loader_out_of_memory(error);
    }
    if (status != TY_OK) {
        return ty_module_settle(module, TY_PLUGIN_BROKEN, problem.message, error);
    }
    TY_TRY(ty_module_configure(module, error));
    if (module->driverless) {
        module->state = TY_PLUGIN_NO_DEVICE;
        return TY_OK;
    }
    return create_plugin(module, survey, error);
}

void ty_module_unload(ty_module *module) {
    if (module->device_count > 0) {
        module->backend.api.destroy(module->backend.plugin);
    }
    if (module->handle != NULL) {
        (void)dlclose(module->handle);
    }
}
