dnl Probes that compile, link and run, for the features of SQLite that depend on them.
AC_INIT([run_sql], [1])
AC_PROG_CC
AC_CHECK_SIZEOF([long])
AC_CHECK_FUNCS([malloc_usable_size strchrnul], [], [AC_MSG_ERROR([a function of glibc's was not found])])
AC_CHECK_FUNC([no_such_function], [AC_MSG_ERROR([a function that does not exist was found])])
AC_CHECK_HEADERS([malloc.h])
AC_SEARCH_LIBS([log], [m])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
