#include "driver.h"

#include <dlfcn.h>

#define DRIVER_LIBRARY "libcuda.so.1"
#define OLDEST_DRIVER "version 545 (CUDA 12.3)"

/* Drivers start threads and register handlers, so their code must stay mapped. */
enum { OPEN_FLAGS = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE, OLDEST_VERSION = 12030 };

#define TEXT_OF(name) #name
#define DRIVER_SYMBOL(name) {TEXT_OF(name), offsetof(cuda_driver, name)},
static const gpu_symbol driver_symbols[] = {
    {"cuCtxCreate_v2", offsetof(cuda_driver, create_context)},
    {"cuEventElapsedTime", offsetof(cuda_driver, time_between)},
    {"cuGraphAddDependencies_v2", offsetof(cuda_driver, add_edges)},
    CUDA_FUNCTIONS(DRIVER_SYMBOL)};

static ty_status start_driver(cuda_driver *driver, ty_error *error) {
    const char *missing =
        gpu_find_symbols(driver->library, driver, driver_symbols, TY_COUNT(driver_symbols));
    if (missing != NULL) {
        return ty_fail(error, TY_NOT_FOUND,
                       DRIVER_LIBRARY
                       " has no symbol %s. Install an NVIDIA driver of " OLDEST_DRIVER " or later",
                       missing);
    }
    CUresult result = driver->cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE) {
        return ty_fail(error, TY_NOT_FOUND,
                       DRIVER_LIBRARY " finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES");
    }
    if (cuda_check(driver, result, "cuInit in " DRIVER_LIBRARY, error) != TY_OK) {
        error->status = TY_NOT_FOUND;
        return TY_NOT_FOUND;
    }
    int version = 0;
    TY_TRY(CUDA_CALL(driver, error, cuDriverGetVersion, &version));
    if (version < OLDEST_VERSION) {
        return ty_fail(error, TY_NOT_FOUND,
                       DRIVER_LIBRARY
                       " is for CUDA %d.%d. Install an NVIDIA driver of " OLDEST_DRIVER " or later",
                       version / 1000, version % 1000 / 10);
    }
    return TY_OK;
}

ty_status cuda_driver_open(cuda_driver *driver, ty_error *error) {
    driver->library = dlopen(DRIVER_LIBRARY, OPEN_FLAGS);
    if (driver->library == NULL) {
        return ty_fail(error, TY_NOT_FOUND,
                       "%s. For an NVIDIA GPU, install its driver, " OLDEST_DRIVER " or later",
                       dlerror());
    }
    ty_status status = start_driver(driver, error);
    if (status != TY_OK) {
        cuda_driver_close(driver);
    }
    return status;
}

void cuda_driver_close(cuda_driver *driver) {
    if (driver->library != NULL) {
        dlclose(driver->library);
        driver->library = NULL;
    }
}

static ty_status status_of(CUresult result) {
    switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return TY_OUT_OF_MEMORY;
    /* After these, the context can do nothing more. */
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
        return TY_DEVICE_LOST;
    default:
        return TY_DEVICE_ERROR;
    }
}

ty_status cuda_check(const cuda_driver *driver, CUresult result, const char *action,
                     ty_error *error) {
    if (result == CUDA_SUCCESS) {
        return TY_OK;
    }
    const char *name = NULL;
    const char *meaning = NULL;
    driver->cuGetErrorName(result, &name);
    driver->cuGetErrorString(result, &meaning);
    return ty_fail(error, status_of(result), "%s failed with %s (%d): %s", action,
                   name != NULL ? name : "an unknown error", (int)result,
                   meaning != NULL ? meaning : "no description");
}
