# What `cmake --install`, the wheel and the .deb hold.

set(generated
  man man/man1/launch.1
  bash bash-completion/completions/launch
  zsh zsh/site-functions/_launch
  fish fish/vendor_completions.d/launch.fish
  schema launch/job.schema.json)
while(generated)
  list(POP_FRONT generated kind path)
  cmake_path(GET path PARENT_PATH folder)
  add_custom_command(TARGET launch POST_BUILD VERBATIM
    COMMAND "${CMAKE_COMMAND}" -E make_directory "share/${folder}"
    COMMAND launch --generate ${kind} > "share/${path}")
endwhile()

set(LAUNCH_LICENSES "" CACHE PATH "A folder with the licences of the libraries that are linked in")
file(COPY "${PROJECT_SOURCE_DIR}/NOTICE" DESTINATION share/doc/launch)
if(LAUNCH_LICENSES)
  file(COPY "${LAUNCH_LICENSES}/" DESTINATION share/doc/launch/licenses)
endif()

if(SKBUILD)
  # The wheel's scripts folder takes the binary as it is; scikit-build-core adds the Python package.
  install(TARGETS launch DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT wheel)
  install(DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/share" DESTINATION "${SKBUILD_DATA_DIR}"
          COMPONENT wheel)
endif()

set(LAUNCH_PYTHON_DIR lib/python3/dist-packages CACHE STRING "Where ranklaunch is installed")
install(TARGETS launch DESTINATION bin COMPONENT system)
install(DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/share" DESTINATION . COMPONENT system)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/lib/python/ranklaunch" DESTINATION "${LAUNCH_PYTHON_DIR}"
        COMPONENT system PATTERN __pycache__ EXCLUDE)

set(CPACK_PACKAGE_CONTACT "The launch maintainers")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};launch;system;/")
set(CPACK_STRIP_FILES ON)
include(CPack)
