# bitfold_layer(NAME [libraries...]) builds the current folder as the library bitfold_NAME.
function(bitfold_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/kernels/loops/")  # Built once for each kernel set.
  add_library(bitfold_${name} STATIC ${sources})
  target_include_directories(bitfold_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(bitfold_${name} PUBLIC ${ARGN})
endfunction()

set(BITFOLD_AVX2 -mavx2 -mfma)
set(BITFOLD_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mbmi2)

# bitfold_kernel_set(LAYER NAME VECTOR_HEADER [flags...]) compiles the loops of the current folder
# once more, in namespace NAME.
function(bitfold_kernel_set layer name header)
  file(GLOB_RECURSE table table.cpp)
  add_library(bitfold_${name} OBJECT ${table})
  target_include_directories(bitfold_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(bitfold_${name} PRIVATE BITFOLD_SET=${name} BITFOLD_SET_NAME="${name}"
                             BITFOLD_ISA_HEADER="kernels/isa/${header}")
  target_compile_options(bitfold_${name} PRIVATE ${ARGN})
  target_sources(bitfold_${layer} PRIVATE $<TARGET_OBJECTS:bitfold_${name}>)
endfunction()
