find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(TEXT_LIBRARIES REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc)

bitfold_layer(text bitfold_base)
target_link_libraries(bitfold_text PRIVATE nlohmann_json::nlohmann_json PkgConfig::TEXT_LIBRARIES)
# One unit, so that the JSON library is compiled once.
set_target_properties(bitfold_text PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
