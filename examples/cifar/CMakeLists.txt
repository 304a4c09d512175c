find_package(CLI11 CONFIG REQUIRED)
weft_add_program(weft-cifar SOURCES main.cpp LINK weft::io CLI11::CLI11 GROUP examples)
