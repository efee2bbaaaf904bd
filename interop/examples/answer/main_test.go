package main

func Example() {
	main()
	// Output:
	// whole:   "It is safe to delete"
	// partial: "It is safe to delete"
}
