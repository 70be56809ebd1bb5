# bitfold_layer(NAME [libraries...]) builds the current folder as the library bitfold_NAME.
function(bitfold_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/kernels/loops/")  # Built once for each kernel set.
  add_library(bitfold_${name} STATIC ${sources})
  target_include_directories(bitfold_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(bitfold_${name} PUBLIC ${ARGN})
endfunction()
