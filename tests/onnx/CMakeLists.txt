add_executable(run-onnx-cases run_cases.c)
target_link_libraries(run-onnx-cases PRIVATE tensoryard-onnx tensoryard-sdk)

set(folder "${CMAKE_CURRENT_SOURCE_DIR}")
tensoryard_add_test(onnx-files COMMAND ${pytest} "${folder}/test_files.py")
tensoryard_add_test(onnx-models COMMAND ${pytest} "${folder}/test_models.py" "${folder}/test_ops.py")
tensoryard_add_test(onnx-scale COMMAND ${pytest} "${folder}/test_scale.py" LABELS slow)
tensoryard_add_test(onnx-pretrained COMMAND ${pytest} "${folder}/test_pretrained.py" LABELS slow)
tensoryard_add_test(onnx-node-cases
                    COMMAND "${TENSORYARD_PYTHON}" -B "${folder}/node_cases.py" --at-least 1370)

tensoryard_add_suite(onnx-threads SOURCES threads.c LIBRARIES tensoryard-onnx tensoryard-sdk
                     LABELS threads)
target_compile_definitions(test-onnx-threads PRIVATE
                           DIGITS_MODEL="${PROJECT_SOURCE_DIR}/examples/quickstart/digits.onnx")
add_dependencies(test-onnx-threads tensoryard-cpu tensoryard-sim)
