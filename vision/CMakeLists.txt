find_package(PNG 1.6 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(JPEG REQUIRED)

tachy_add_layer(vision
  dataset.cpp
  wide_resnet.cpp
  formats/cifar.cpp
  formats/class_folders.cpp
  formats/codecs.cpp
  formats/files.cpp
  formats/idx.cpp
  formats/pickle.cpp
  formats/pictures.cpp
)
target_link_libraries(tachy_vision PUBLIC tachy::nn PRIVATE PNG::PNG ZLIB::ZLIB JPEG::JPEG)
