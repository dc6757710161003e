lib_LTLIBRARIES = libnames.la
libnames_la_SOURCES = names.c
LDADD = libnames.la
check_PROGRAMS = tidy leaky
TESTS = $(check_PROGRAMS)
