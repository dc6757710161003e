project('consumer', 'c')
executable('consumer', 'indirect.c', c_args: '-fno-builtin', dependencies: dependency('s2alloc'))
