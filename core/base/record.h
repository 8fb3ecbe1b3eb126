/* The records that the API fills in for its caller, who sets their struct_size. */
#ifndef TY_BASE_RECORD_H
#define TY_BASE_RECORD_H

#include <tensoryard/kit.h>

/* Whether `record` can take the `index`-th of `count` things that are called `noun`. */
ty_status ty_record_check(const char *noun, uint32_t index, uint32_t count, const void *record,
                          ty_error *error);

#endif
