package store

import "slices"

// A nameTable gives, for each name, the runs that have it, oldest first.
type nameTable map[string][]nameHolder

type nameHolder struct {
	stream *memoryStream
	// replaced says that a newer stream has come and gone, so the name points here no more.
	replaced bool
}

func (t nameTable) take(s *memoryStream) {
	t[s.run.Name] = append(t[s.run.Name], nameHolder{stream: s})
}

// newest returns nil if the name points to no run.
func (t nameTable) newest(name string) *memoryStream {
	holders := t[name]
	if len(holders) == 0 || holders[len(holders)-1].replaced {
		return nil
	}
	return holders[len(holders)-1].stream
}

// release gives the name back to an older run only if this one never became a
// stream: a request that the handler refused must not hide the one that runs.
func (t nameTable) release(s *memoryStream) {
	name := s.run.Name
	at := slices.IndexFunc(t[name], func(h nameHolder) bool { return h.stream == s })
	if at < 0 {
		return
	}
	if s.header != nil {
		for i := range at {
			t[name][i].replaced = true
		}
	}
	t[name] = slices.Delete(t[name], at, at+1)
	if len(t[name]) == 0 {
		delete(t, name)
	}
}
