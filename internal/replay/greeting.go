package replay

import "slices"

// mostGreetingTypes bounds the memory for a greeting. Further types are never taken for state.
const mostGreetingTypes = 8

// greetingTypes tells a greeting, which a server says again on each connection, from
// state, which it reports on each connection and whenever it changes. Once a type
// has come again with other data, the opening event of that type is news each time.
type greetingTypes []greetingType

type greetingType struct {
	name    Checksum // zero for the default type
	opening Checksum // the greeting's last event of this type
	changed bool     // the latest event of this type is another
}

func (g greetingTypes) find(name Checksum) *greetingType {
	for i := range g {
		if g[i].name == name {
			return &g[i]
		}
	}
	return nil
}

// open notes an event of the greeting.
func (g *greetingTypes) open(name, sum Checksum) {
	if known := g.find(name); known != nil {
		known.opening = sum
	} else if len(*g) < mostGreetingTypes {
		*g = append(*g, greetingType{name: name, opening: sum})
	}
}

// follow notes a later event. One with a key and no type of its own is the
// stream's ordinary content, and says nothing about a greeting that has none either.
func (g greetingTypes) follow(name, sum Checksum, hasKey bool) {
	if known := g.find(name); known != nil && (name != 0 || !hasKey) {
		known.changed = sum != known.opening
	}
}

func (g greetingTypes) isState(name Checksum) bool {
	known := g.find(name)
	return known != nil && known.changed
}

func (g greetingTypes) anyState() bool {
	return slices.ContainsFunc(g, func(t greetingType) bool { return t.changed })
}
