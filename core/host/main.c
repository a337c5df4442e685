#include <stdio.h>

int main(void) { return puts("kflua " KFLUA_VERSION) < 0; }
