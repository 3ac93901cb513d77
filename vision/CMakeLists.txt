find_package(PNG 1.6 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(JPEG REQUIRED)
find_package(Threads REQUIRED)

tachy_add_layer(vision
  classifier.cpp
  dataset.cpp
  evaluate.cpp
  loader.cpp
  onnx.cpp
  train.cpp
  trainer.cpp
  wide_resnet.cpp
  detail/models.cpp
  detail/reading.cpp
  formats/cifar.cpp
  formats/class_folders.cpp
  formats/codecs.cpp
  formats/files.cpp
  formats/idx.cpp
  formats/pickle.cpp
  formats/pictures.cpp
)
target_link_libraries(tachy_vision PUBLIC tachy::experiment PRIVATE Threads::Threads PNG::PNG ZLIB::ZLIB JPEG::JPEG)
