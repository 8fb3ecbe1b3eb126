#include "base/record.h"

ty_status ty_record_check(const char *noun, uint32_t index, uint32_t count, const void *record,
                          ty_error *error) {
    if (record == NULL || *(const uint32_t *)record < sizeof(uint32_t)) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "the %s's record needs its struct_size", noun);
    }
    if (index >= count) {
        return ty_fail(error, TY_NOT_FOUND, "there is no %s number %u: there are %u", noun, index,
                       count);
    }
    return TY_OK;
}

ty_status ty_record_known(const char *type, uint32_t unknown_bits, ty_error *error) {
    if (unknown_bits != 0) {
        return ty_fail(error, TY_UNSUPPORTED,
                       "a %s sets a flag or a field that Tensoryard " TY_VERSION " does not have. "
                       "Zero the struct first, or install a newer release",
                       type);
    }
    return TY_OK;
}

ty_status ty_record_tail(const char *type, const void *record, size_t known_size, size_t size,
                         ty_error *error) {
    uint32_t bits = 0;
    for (size_t i = known_size; i < size; i++) {
        bits |= ((const uint8_t *)record)[i];
    }
    return ty_record_known(type, bits, error);
}

ty_status ty_record_take(const char *type, void *target, size_t target_size, const void *record,
                         ty_error *error) {
    uint32_t size = record != NULL ? *(const uint32_t *)record : 0;
    if (size < sizeof size) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "this needs a %s with its struct_size set",
                       type);
    }
    ty_struct_copy(target, target_size, record);
    return ty_record_tail(type, record, target_size, size, error);
}
