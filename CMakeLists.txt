cmake_minimum_required(VERSION 3.22)
project(replay_buffer_ros)
option(INTERFACES_ONLY "Build only msg/ and srv/, for an install made with pip" OFF)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)

file(GLOB interfaces RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces})

# The ROS wheels on PyPI name include directories that existed only where they were built.
get_directory_property(imported_targets IMPORTED_TARGETS)
list(FILTER imported_targets INCLUDE REGEX "__rosidl_generator_py$")
foreach(target IN LISTS imported_targets)
  get_target_property(directories ${target} INTERFACE_INCLUDE_DIRECTORIES)
  foreach(directory IN LISTS directories)
    if(NOT EXISTS "${directory}")
      list(REMOVE_ITEM directories "${directory}")
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${directories}")
endforeach()

if(NOT INTERFACES_ONLY)
  install(PROGRAMS scripts/replay-buffer DESTINATION lib/${PROJECT_NAME})
  install(PROGRAMS scripts/replay-buffer DESTINATION bin)
  install(DIRECTORY launch config DESTINATION share/${PROJECT_NAME} PATTERN "__pycache__" EXCLUDE)
  install(FILES CMakeLists.txt DESTINATION share/${PROJECT_NAME})  # to build tf2_msgs where it is missing

  if(BUILD_TESTING)
    # The python3 on the PATH is the venv's, which has the pip dependencies.
    add_test(NAME launch_files
      COMMAND python3 -m pytest -p no:cacheprovider "${CMAKE_CURRENT_SOURCE_DIR}/test/launch_files"
        "--junit-xml=${CMAKE_BINARY_DIR}/test_results/${PROJECT_NAME}/launch_files.xunit.xml")
    set_tests_properties(launch_files PROPERTIES TIMEOUT 600)
  endif()
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()

# Interface generation has claimed the Python package's name, so ours is added to that package.
# This comes last: from Lyrical on, ament_package() installs theirs, with an empty __init__.py.
if(NOT INTERFACES_ONLY)
  install(DIRECTORY src/${PROJECT_NAME}/ DESTINATION "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}"
    PATTERN "__pycache__" EXCLUDE)
endif()
