tensoryard_add_suite(sim SOURCES sim.c LIBRARIES run-rig tensoryard-core LABELS threads)
tensoryard_add_suite(sim-probe SOURCES probe.c LIBRARIES run-rig tensoryard)

set(check tensoryard-check $<TARGET_FILE:tensoryard-sim> --device a)
tensoryard_add_test(sim-conformance COMMAND ${check})
tensoryard_add_test(sim-conformance-packed COMMAND ${check} --set packing=on --set scratch=512
                    --only ^matmul --only ^conv --only ^partition)
tensoryard_add_test(sim-conformance-npu COMMAND ${check} --set npu=on --every 3)
tensoryard_add_test(sim-conformance-compiled COMMAND ${check} --set compiles=on --set scratch=512
                    --set code_size=100 --only ^partition)
