# Rewrites models/*.tflite for TFLite Micro, and compiles each into the library `models`.
# Budgets and other settings come from circle-rewrite.toml.
cmake_minimum_required(VERSION 3.20)
project(models C)

find_program(CIRCLE_REWRITE circle-rewrite REQUIRED)
set(config "${CMAKE_CURRENT_SOURCE_DIR}/circle-rewrite.toml")
file(GLOB inputs CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/models/*.tflite")

foreach(input IN LISTS inputs)
  get_filename_component(name "${input}" NAME_WLE)
  # The command runs in the build folder, where it would not find the configuration by itself.
  add_custom_command(
    OUTPUT "${name}.tflite" "${name}.c" "${name}.h"
    COMMAND "${CIRCLE_REWRITE}" optimize "${input}" -o "${name}.tflite"
            --config "${config}" --c-array "${name}.c"
    DEPENDS "${input}" "${config}"
    VERBATIM)
  list(APPEND sources "${CMAKE_CURRENT_BINARY_DIR}/${name}.c")
endforeach()

add_library(models STATIC ${sources})
target_include_directories(models PUBLIC "${CMAKE_CURRENT_BINARY_DIR}")
