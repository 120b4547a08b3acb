# Rewrites models/*.tflite for TFLite Micro, and compiles each into the library `models`.
cmake_minimum_required(VERSION 3.20)
project(models C)

find_program(CIRCLE_REWRITE circle-rewrite REQUIRED)
file(GLOB inputs CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/models/*.tflite")

foreach(input IN LISTS inputs)
  get_filename_component(name "${input}" NAME_WLE)
  add_custom_command(
    OUTPUT "${name}.tflite" "${name}.c" "${name}.h"
    COMMAND "${CIRCLE_REWRITE}" optimize "${input}" -o "${name}.tflite"
            --target tflm --verify --c-array "${name}.c"
    DEPENDS "${input}"
    VERBATIM)
  list(APPEND sources "${CMAKE_CURRENT_BINARY_DIR}/${name}.c")
endforeach()

add_library(models STATIC ${sources})
target_include_directories(models PUBLIC "${CMAKE_CURRENT_BINARY_DIR}")
