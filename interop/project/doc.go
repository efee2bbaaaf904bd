// Package project checks the project itself: its docs, its examples and the shape of its code.
package project
