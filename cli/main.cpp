#include <tachy/cli/command_line.h>

int main(int argc, char** argv) { return tachy::command_line(argc, argv); }
