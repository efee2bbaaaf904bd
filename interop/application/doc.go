// Package application tests stitch relay in front of a real application: the
// FastAPI one of examples/fastapi, started by the commands of docs/guides/backend.md.
package application
