find_package(PNG 1.6 REQUIRED)
find_package(ZLIB REQUIRED)
find_path(TURBOJPEG_INCLUDE_DIR turbojpeg.h REQUIRED)
find_library(TURBOJPEG_LIBRARY turbojpeg REQUIRED)

tachy_add_layer(vision
  dataset.cpp
  wide_resnet.cpp
  formats/cifar.cpp
  formats/class_folders.cpp
  formats/files.cpp
  formats/idx.cpp
  formats/pickle.cpp
  formats/pictures.cpp
)
target_include_directories(tachy_vision SYSTEM PRIVATE ${TURBOJPEG_INCLUDE_DIR})
target_link_libraries(tachy_vision PUBLIC tachy::nn PRIVATE PNG::PNG ZLIB::ZLIB ${TURBOJPEG_LIBRARY})
