float gain(void) { return 2; }
