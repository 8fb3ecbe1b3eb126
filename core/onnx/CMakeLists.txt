find_file(ONNX_SCHEMA onnx/onnx.proto REQUIRED)
find_program(NANOPB_GENERATOR NAMES nanopb_generator.py nanopb_generator REQUIRED)
find_path(NANOPB_INCLUDE pb_decode.h PATH_SUFFIXES nanopb REQUIRED)
find_library(NANOPB_LIBRARY protobuf-nanopb REQUIRED)

# The header gives the schema's field numbers and enumerations. Fields are read one at a time, so
# that weights stay in the mapped file.
get_filename_component(schema_folder "${ONNX_SCHEMA}" DIRECTORY)
set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
add_custom_command(OUTPUT "${generated}/onnx.pb.h" DEPENDS "${ONNX_SCHEMA}" VERBATIM
                   COMMAND "${NANOPB_GENERATOR}" -q -I "${schema_folder}" -D "${generated}"
                           -s type:FT_CALLBACK -s no_unions:true "${ONNX_SCHEMA}")

# The arena and the hash table are self-contained, and libtensoryard does not export them.
file(GLOB sources CONFIGURE_DEPENDS *.c ops/*.c)
add_library(tensoryard-onnx SHARED ${sources} ../base/arena.c ../base/table.c
                                   "${generated}/onnx.pb.h")
target_include_directories(tensoryard-onnx PRIVATE . ..)
target_include_directories(tensoryard-onnx SYSTEM PRIVATE "${generated}" "${NANOPB_INCLUDE}")
# Arithmetic on a file's extents may overflow before the graph builder refuses the result.
target_compile_options(tensoryard-onnx PRIVATE -fwrapv)
target_link_libraries(tensoryard-onnx PUBLIC tensoryard PRIVATE tensoryard-sdk "${NANOPB_LIBRARY}")
tensoryard_publish_library(tensoryard-onnx onnx)
