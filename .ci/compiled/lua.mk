# Lua as a shared library, and a program that uses it.

run_lua: run_lua.o liblua.so
	$(CC) $(CFLAGS) run_lua.o -L. -llua -Wl,-rpath,$(CURDIR) -o $@

liblua.so: $(patsubst %.c,%.o,$(wildcard l*.c))
	$(CC) $(CFLAGS) -shared $^ -lm -o $@
