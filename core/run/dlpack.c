/* Tensors from and to DLPack. The structs here have the layout of its major version 1.
   Distributions still ship headers from before that, which lack the versioned form. */
#include "run/tensor.h"

#include <stdlib.h>

enum { MAJOR_VERSION = 1, READ_ONLY_BIT = 1 };
enum { CODE_INT, CODE_UINT, CODE_FLOAT, CODE_BFLOAT = 4, CODE_COMPLEX, CODE_BOOL };
enum { CUDA_PINNED_HOST = 3, ROCM_PINNED_HOST = 11 };

typedef struct dlpack_view {
    void *data;
    int32_t device_type;
    int32_t device_ordinal;
    int32_t rank;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides;
    uint64_t byte_offset;
} dlpack_view;

struct DLManagedTensorVersioned {
    uint32_t major;
    uint32_t minor;
    void *owner;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    dlpack_view view;
};

struct DLManagedTensor {
    dlpack_view view;
    void *owner;
    void (*deleter)(struct DLManagedTensor *self);
};

static const struct {
    uint8_t dtype;
    uint8_t code;
    uint8_t bits;
} types[] = {
    {TY_F32, CODE_FLOAT, 32}, {TY_F16, CODE_FLOAT, 16},   {TY_BF16, CODE_BFLOAT, 16},
    {TY_F64, CODE_FLOAT, 64}, {TY_I8, CODE_INT, 8},       {TY_I16, CODE_INT, 16},
    {TY_I32, CODE_INT, 32},   {TY_I64, CODE_INT, 64},     {TY_U8, CODE_UINT, 8},
    {TY_U16, CODE_UINT, 16},  {TY_U32, CODE_UINT, 32},    {TY_U64, CODE_UINT, 64},
    {TY_BOOL, CODE_BOOL, 8},  {TY_C64, CODE_COMPLEX, 64},
};

/* ---- In ---- */

static ty_status find_type(const dlpack_view *view, ty_dtype *out_dtype, ty_error *error) {
    for (size_t i = 0; i < TY_COUNT(types) && view->lanes == 1; i++) {
        if (types[i].code == view->code && types[i].bits == view->bits) {
            *out_dtype = types[i].dtype;
            return TY_OK;
        }
    }
    return ty_fail(error, TY_UNSUPPORTED,
                   "DLPack's type with code %u, %u bits and %u lanes has no counterpart here",
                   view->code, view->bits, view->lanes);
}

static ty_status find_device(ty_context *context, const dlpack_view *view, const char **out_name,
                             ty_error *error) {
    if (view->device_type == TY_NATIVE_HOST || view->device_type == CUDA_PINNED_HOST ||
        view->device_type == ROCM_PINNED_HOST) {
        return TY_OK;
    }
    TY_TRY(ty_context_check_process(context, error));
    for (uint32_t i = 0; i < ty_context_device_count(context); i++) {
        const ty_core_device *device = ty_context_device_at(context, i);
        int32_t ordinal = 0;
        uint32_t type = ty_driver_native_type(device->driver, &ordinal);
        if (type != 0 && type == (uint32_t)view->device_type && ordinal == view->device_ordinal) {
            *out_name = device->name;
            return TY_OK;
        }
    }
    return ty_fail(error, TY_NOT_FOUND,
                   "the tensor is on device %d of DLPack's type %d, which no device of the context "
                   "shares memory with; is its plugin in core.devices?",
                   view->device_ordinal, view->device_type);
}

static ty_status take(ty_context *context, const dlpack_view *view, ty_loan *loan,
                      ty_tensor **out_tensor, ty_error *error) {
    ty_dtype dtype = 0;
    TY_TRY(find_type(view, &dtype, error));
    TY_TRY(find_device(context, view, &loan->device, error));
    loan->struct_size = sizeof *loan;
    loan->data = view->data != NULL ? (char *)view->data + view->byte_offset : NULL;
    loan->strides = view->strides;
    return ty_tensor_borrow_from(context, dtype, (uint32_t)view->rank, view->shape, loan,
                                 out_tensor, error);
}

static void return_versioned(void *user) {
    struct DLManagedTensorVersioned *managed = user;
    if (managed->deleter != NULL) {
        managed->deleter(managed);
    }
}

static void return_unversioned(void *user) {
    struct DLManagedTensor *managed = user;
    if (managed->deleter != NULL) {
        managed->deleter(managed);
    }
}

ty_status ty_tensor_from_dlpack(ty_context *context, struct DLManagedTensorVersioned *managed,
                                ty_tensor **out_tensor, ty_error *error) {
    TY_TRY(ty_tensor_clear_result(out_tensor, error));
    if (managed == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "the DLPack tensor is NULL");
    }
    if (managed->major != MAJOR_VERSION) {
        return ty_fail(error, TY_UNSUPPORTED,
                       "the tensor is of DLPack %u.%u, and only %d.x is known", managed->major,
                       managed->minor, MAJOR_VERSION);
    }
    ty_loan loan = {.flags = (managed->flags & READ_ONLY_BIT) != 0 ? TY_LOAN_READ_ONLY : 0,
                    .release = return_versioned,
                    .user = managed};
    return take(context, &managed->view, &loan, out_tensor, error);
}

ty_status ty_tensor_from_dlpack_unversioned(ty_context *context, struct DLManagedTensor *managed,
                                            ty_tensor **out_tensor, ty_error *error) {
    TY_TRY(ty_tensor_clear_result(out_tensor, error));
    if (managed == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "the DLPack tensor is NULL");
    }
    ty_loan loan = {.release = return_unversioned, .user = managed};
    return take(context, &managed->view, &loan, out_tensor, error);
}

/* ---- Out ---- */

/* Both forms, of which the caller gets one. */
typedef struct offer {
    struct DLManagedTensorVersioned versioned;
    struct DLManagedTensor unversioned;
    ty_tensor *tensor;
    ty_native_memory memory;
} offer;

static void withdraw(offer *made) {
    ty_tensor_release(made->tensor);
    free(made);
}

static void withdraw_versioned(struct DLManagedTensorVersioned *managed) {
    withdraw(managed->owner);
}

static void withdraw_unversioned(struct DLManagedTensor *managed) {
    withdraw(managed->owner);
}

static ty_status make_offer(ty_tensor *tensor, const void *out_managed, offer **out_offer,
                            ty_error *error) {
    if (tensor == NULL || out_managed == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "this needs a tensor, and somewhere to put DLPack's");
    }
    ty_native_memory memory = {.struct_size = sizeof memory};
    TY_TRY(ty_tensor_native(tensor, &memory, error));
    size_t type = 0;
    while (type < TY_COUNT(types) && types[type].dtype != tensor->dtype) {
        type++;
    }
    if (type == TY_COUNT(types)) {
        return ty_fail(error, TY_UNSUPPORTED, "DLPack has no %s", ty_dtype_text(tensor->dtype));
    }
    offer *made = malloc(sizeof *made);
    if (made == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a DLPack tensor");
    }
    dlpack_view view = {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): a device's address is never followed here. */
        .data = (void *)(uintptr_t)memory.address,
        .device_type = (int32_t)memory.device_type,
        .device_ordinal = memory.device_ordinal,
        .rank = (int32_t)tensor->rank,
        .code = types[type].code,
        .bits = types[type].bits,
        .lanes = 1,
        .shape = tensor->shape,
        .strides = made->memory.strides,
    };
    *made = (offer){
        .versioned = {MAJOR_VERSION, 0, made, withdraw_versioned,
                      tensor->read_only ? READ_ONLY_BIT : 0, view},
        .unversioned = {view, made, withdraw_unversioned},
        .tensor = tensor,
        .memory = memory,
    };
    ty_tensor_retain(tensor);
    *out_offer = made;
    return TY_OK;
}

ty_status ty_tensor_to_dlpack(ty_tensor *tensor, struct DLManagedTensorVersioned **out_managed,
                              ty_error *error) {
    offer *made = NULL;
    TY_TRY(make_offer(tensor, out_managed, &made, error));
    *out_managed = &made->versioned;
    return TY_OK;
}

ty_status ty_tensor_to_dlpack_unversioned(ty_tensor *tensor, struct DLManagedTensor **out_managed,
                                          ty_error *error) {
    if (tensor != NULL && tensor->read_only) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "the tensor is read-only, which only DLPack's versioned form can say");
    }
    offer *made = NULL;
    TY_TRY(make_offer(tensor, out_managed, &made, error));
    *out_managed = &made->unversioned;
    return TY_OK;
}
