char *copy_name(const char *name);

int main(void) { return copy_name("Ada")[0] != 'A'; }
