package conf

// Mirror holds a pool's mirror settings.
type Mirror struct{}

func (p *placedPool) mirrorFields() fields { return fields{} }

// checkMirror makes the checks that involve more than one setting.
func (l *loader) checkMirror(*placedPool) error { return nil }
