-- Whatever the role's default, each statement must see all that was committed before it.
BEGIN ISOLATION LEVEL READ COMMITTED
