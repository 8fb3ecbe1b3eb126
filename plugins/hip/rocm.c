#include "rocm.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The runtime starts threads and registers handlers, so its code must stay mapped. */
enum { OPEN_FLAGS = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE };
/* A version is major * 10000000 + minor * 100000 + patch. */
enum { MAJOR = 10000000, MINOR = 100000, OLDEST_MAJOR = 5, NEWEST_MAJOR = 7 };

/* hipDeviceProp_t was rearranged in ROCm 6, under a new symbol that ROCm 7 keeps. */
enum { OLD_PROPERTY_BYTES = 792, OLD_TARGET = 396, NEW_PROPERTY_BYTES = 1472, NEW_TARGET = 1160 };
_Static_assert(sizeof(hipDeviceProp_t) ==
                       (HIP_VERSION_MAJOR < 6 ? OLD_PROPERTY_BYTES : NEW_PROPERTY_BYTES) &&
                   offsetof(hipDeviceProp_t, gcnArchName) ==
                       (HIP_VERSION_MAJOR < 6 ? OLD_TARGET : NEW_TARGET),
               "this header's device properties have a layout that is not known");
_Static_assert(sizeof(hipKernelNodeParams) == 64 && offsetof(hipKernelNodeParams, func) == 24 &&
                   offsetof(hipKernelNodeParams, kernelParams) == 48 &&
                   hipDeviceAttributeMultiprocessorCount == 63 &&
                   HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL == 9,
               "this header differs from those of ROCm 5, 6 and 7");

#define RUNTIME_SYMBOL(name) {#name, offsetof(hip_runtime, name)},
static const gpu_symbol runtime_symbols[] = {HIP_FUNCTIONS(RUNTIME_SYMBOL)};

static void *open_newest(const char *folder, int flags) {
    void *library = NULL;
    for (int major = NEWEST_MAJOR; library == NULL && major >= OLDEST_MAJOR; major--) {
        char path[64];
        snprintf(path, sizeof path, "%slibamdhip64.so.%d", folder, major);
        library = dlopen(path, flags);
    }
    return library;
}

/* A runtime that the program has loaded comes first, since two would not share their memory. Any
   other takes long to load, which a machine without AMD's kernel driver is spared. */
static ty_status find_library(hip_runtime *runtime, ty_error *error) {
    runtime->library = open_newest("", OPEN_FLAGS | RTLD_NOLOAD);
    if (runtime->library == NULL && access("/dev/kfd", F_OK) != 0 &&
        access("/dev/dxg", F_OK) != 0) {
        return ty_fail(error, TY_NOT_FOUND,
                       "there is no /dev/kfd. For an AMD GPU, load the amdgpu driver, and pass "
                       "/dev/kfd and /dev/dri to a container");
    }
    const char *const folders[] = {"", "/opt/rocm/lib/"};
    for (size_t index = 0; runtime->library == NULL && index < TY_COUNT(folders); index++) {
        runtime->library = open_newest(folders[index], OPEN_FLAGS);
    }
    if (runtime->library == NULL) {
        return ty_fail(error, TY_NOT_FOUND,
                       "libamdhip64.so.7, .6 and .5 cannot be loaded. Install ROCm's HIP runtime, "
                       "or give its path as `runtime` in [plugin.hip]");
    }
    return TY_OK;
}

static const char *find_functions(hip_runtime *runtime) {
    gpu_symbol properties = {"hipGetDevicePropertiesR0600", offsetof(hip_runtime, get_properties)};
    runtime->target_offset = NEW_TARGET;
    if (gpu_find_symbols(runtime->library, runtime, &properties, 1) != NULL) {
        properties.name = "hipGetDeviceProperties";
        runtime->target_offset = OLD_TARGET;
    }
    const char *missing =
        gpu_find_symbols(runtime->library, runtime, runtime_symbols, TY_COUNT(runtime_symbols));
    return missing != NULL ? missing : gpu_find_symbols(runtime->library, runtime, &properties, 1);
}

static ty_status start_runtime(hip_runtime *runtime, const char *name, ty_error *error) {
    const char *missing = find_functions(runtime);
    if (missing != NULL) {
        return ty_fail(error, TY_NOT_FOUND, "%s has no symbol %s. Install ROCm 5, 6 or 7", name,
                       missing);
    }
    hipError_t result = runtime->hipInit(0);
    if (result == hipErrorNoDevice || result == hipErrorInvalidDevice) {
        hip_check(runtime, result, "hipInit", NULL);
        return ty_fail(error, TY_NOT_FOUND,
                       "%s finds no GPU. Check rocminfo, access to /dev/kfd (the render group) and "
                       "HIP_VISIBLE_DEVICES",
                       name);
    }
    int version = 0;
    TY_TRY(hip_check(runtime, result, "hipInit", error));
    TY_TRY(HIP_CALL(runtime, error, hipRuntimeGetVersion, &version));
    if (version / MAJOR < OLDEST_MAJOR || version / MAJOR > NEWEST_MAJOR) {
        return ty_fail(error, TY_NOT_FOUND, "%s is of ROCm %d.%d. Install ROCm 5, 6 or 7", name,
                       version / MAJOR, version % MAJOR / MINOR);
    }
    return TY_OK;
}

ty_status hip_runtime_open(hip_runtime *runtime, const char *path, ty_error *error) {
    if (path == NULL || path[0] == '\0') {
        TY_TRY(find_library(runtime, error));
        return start_runtime(runtime, "libamdhip64", error);
    }
    runtime->library = dlopen(path, OPEN_FLAGS);
    if (runtime->library == NULL) {
        return ty_fail(error, TY_NOT_FOUND, "%s. Correct `runtime` in [plugin.hip]", dlerror());
    }
    return start_runtime(runtime, path, error);
}

void hip_runtime_close(hip_runtime *runtime) {
    if (runtime->library != NULL) {
        dlclose(runtime->library);
        runtime->library = NULL;
    }
}

ty_status hip_read_target(const hip_runtime *runtime, int ordinal, hip_target_name *out_name,
                          ty_error *error) {
    _Alignas(8) char properties[NEW_PROPERTY_BYTES] = {0};
    TY_TRY(hip_check(runtime, runtime->get_properties(properties, ordinal),
                     "hipGetDeviceProperties", error));
    /* Features such as ":xnack-" follow, and the code objects suit any. */
    const char *target = properties + runtime->target_offset;
    snprintf(out_name->text, sizeof out_name->text, "%.*s", (int)sizeof out_name->text - 1, target);
    out_name->text[strcspn(out_name->text, ":")] = '\0';
    return TY_OK;
}

static ty_status status_of(hipError_t result) {
    switch (result) {
    case hipErrorOutOfMemory:
        return TY_OUT_OF_MEMORY;
    /* After these, the device can do nothing more. */
    case hipErrorECCNotCorrectable:
    case hipErrorIllegalAddress:
    case hipErrorLaunchTimeOut:
    case hipErrorLaunchFailure:
        return TY_DEVICE_LOST;
    default:
        return TY_DEVICE_ERROR;
    }
}

ty_status hip_check(const hip_runtime *runtime, hipError_t result, const char *action,
                    ty_error *error) {
    if (result == hipSuccess) {
        return TY_OK;
    }
    (void)runtime->hipGetLastError();
    const char *name = runtime->hipGetErrorName(result);
    return ty_fail(error, status_of(result), "%s failed with %s (%d)", action,
                   name != NULL ? name : "an unknown error", (int)result);
}
