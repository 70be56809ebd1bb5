# Coverage of the kernels' loops would guide nothing, and is slow to compile.
foreach(set scalar avx2 avxvnni avx512vnni)
  if(TARGET bitfold_${set})
    target_compile_options(bitfold_${set} PRIVATE -fno-sanitize=fuzzer-no-link,undefined -O0)
  endif()
endforeach()

function(bitfold_fuzzer name)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN} -fsanitize=fuzzer)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

bitfold_fuzzer(onnx bitfold_onnx bitfold_passes)
bitfold_fuzzer(npy bitfold_data)
bitfold_fuzzer(idx bitfold_data)
