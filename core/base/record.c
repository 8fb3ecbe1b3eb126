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
