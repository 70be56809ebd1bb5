find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(bitfold ${sources})
set_target_properties(bitfold PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_definitions(bitfold PRIVATE BITFOLD_VERSION="${PROJECT_VERSION}")
target_link_libraries(bitfold PRIVATE bitfold_report bitfold_quantize CLI11::CLI11)
